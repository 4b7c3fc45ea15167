"""The `deile` command."""

from deile._cli.shell import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
