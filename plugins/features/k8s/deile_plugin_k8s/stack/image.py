"""The Dockerfile. Each coding CLI's target comes from its declaration."""

from collections.abc import Iterable

from deile.hookspecs import WorkerSpec
from deile_plugin_k8s.stack import names

_SHARED_STAGES = """\
# Written by `deile k8s dockerfile`. Its context is a checkout of DEILE.
FROM node:22-bookworm-slim AS node

FROM python:3.12-slim-bookworm AS build
# Requirements for pip that name other people's plugins, with spaces between.
ARG PLUGINS=""
COPY . /src
WORKDIR /src
# Every image has every adapter, so that the pipeline knows each worker that it may be given.
# hadolint ignore=DL3013,SC2086
RUN python3 -m venv /opt/deile \\
    && /opt/deile/bin/pip install --no-cache-dir . uv $PLUGINS \\
    && for adapter in plugins/workers/*/; do \\
        /opt/deile/bin/python -I -c "import deile_plugin_$(basename "$adapter")" 2>/dev/null \\
        || /opt/deile/bin/pip install --no-cache-dir "./$adapter" || exit 1; done

FROM python:3.12-slim-bookworm AS runtime
# hadolint ignore=DL3008
RUN apt-get update \\
    && apt-get install -y --no-install-recommends ca-certificates git make ripgrep tini \\
    && rm -rf /var/lib/apt/lists/* \\
    && useradd --uid 10001 --create-home deile
COPY --from=node /usr/local/bin/ /opt/node/bin/
COPY --from=node /usr/local/lib/node_modules/ /opt/node/lib/node_modules/
COPY --from=build /opt/deile/ /opt/deile/
ENV PATH=/opt/cli/bin:/opt/node/bin:$PATH:/opt/deile/bin
WORKDIR /home/deile
ENTRYPOINT ["tini", "--"]
CMD ["deile"]
"""
_CLI_STAGE = """
FROM runtime AS {target}
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \\
    && {install} \\
    && rm -rf /tmp/install
USER 10001
"""
_DEFAULT_STAGE = """
FROM runtime AS base
USER 10001
"""


def dockerfile(specs: Iterable[WorkerSpec]) -> str:
    programs = sorted((names.docker_target(spec), spec.program.install) for spec in specs if spec.program)
    cli_stages = [_CLI_STAGE.format(target=target, install=install) for target, install in programs]
    return "".join([_SHARED_STAGES, *cli_stages, _DEFAULT_STAGE])
