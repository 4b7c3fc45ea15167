# Written by `deile k8s dockerfile`. Its context is a checkout of DEILE.
FROM node:22-bookworm-slim AS node

FROM python:3.12-slim-bookworm AS build
# Requirements for pip that name other people's plugins, with spaces between.
ARG PLUGINS=""
COPY . /src
WORKDIR /src
# Every image has every adapter, so that the pipeline knows each worker that it may be given.
# hadolint ignore=DL3013,SC2086
RUN python3 -m venv /opt/deile \
    && /opt/deile/bin/pip install --no-cache-dir . uv $PLUGINS \
    && for adapter in plugins/workers/*/; do \
        /opt/deile/bin/python -I -c "import deile_plugin_$(basename "$adapter")" 2>/dev/null \
        || /opt/deile/bin/pip install --no-cache-dir "./$adapter" || exit 1; done

FROM python:3.12-slim-bookworm AS runtime
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git make ripgrep tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home deile
COPY --from=node /usr/local/bin/ /opt/node/bin/
COPY --from=node /usr/local/lib/node_modules/ /opt/node/lib/node_modules/
COPY --from=build /opt/deile/ /opt/deile/
ENV PATH=/opt/cli/bin:/opt/node/bin:$PATH:/opt/deile/bin
WORKDIR /home/deile
ENTRYPOINT ["tini", "--"]
CMD ["deile"]

FROM runtime AS acp
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \
    && npm install -g @google/gemini-cli@0.72.0 \
    && rm -rf /tmp/install
USER 10001

FROM runtime AS aider
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \
    && uv tool install --python 3.12 aider-chat==0.86.2 \
    && rm -rf /tmp/install
USER 10001

FROM runtime AS claude
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \
    && npm install -g @anthropic-ai/claude-code@2.1.358 \
    && rm -rf /tmp/install
USER 10001

FROM runtime AS codex
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \
    && npm install -g @openai/codex@0.177.3 \
    && rm -rf /tmp/install
USER 10001

FROM runtime AS goose
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \
    && npm install -g @aaif/goose-binary-linux-x64@1.52.0 \
    && rm -rf /tmp/install
USER 10001

FROM runtime AS opencode
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \
    && npm install -g opencode-ai@1.19.5 \
    && rm -rf /tmp/install
USER 10001

FROM runtime AS qwen
RUN export HOME=/tmp/install npm_config_prefix=/opt/cli UV_TOOL_DIR=/opt/cli/tools UV_TOOL_BIN_DIR=/opt/cli/bin \
    && npm install -g @qwen-code/qwen-code@0.24.4 \
    && rm -rf /tmp/install
USER 10001

FROM runtime AS base
USER 10001
