"""Stands in for `kubectl port-forward` and `exec`, whose streams the test node does not speak."""

import asyncio
import os
import sys


async def forward(port):
    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(os.environ["POD_ADDRESS"], port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server = await asyncio.start_server(relay, "127.0.0.1")
    print(f"Forwarding from 127.0.0.1:{server.sockets[0].getsockname()[1]} -> {port}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    if "port-forward" in sys.argv:
        asyncio.run(forward(int(sys.argv[-1].partition(":")[2])))
    os.chdir(f"{os.environ['POD_FOLDER']}/home")
    words = [word.replace("/tmp/", f"{os.environ['POD_FOLDER']}/tmp/") for word in sys.argv[sys.argv.index("--") + 1 :]]
    os.execvp(words[0], words)
