# A Helm 4 post-renderer. Helm 3 takes the path of `filter` instead. See docs/flyte.md.
apiVersion: v1
type: postrenderer/v1
name: without-taskaction-crd
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/filter
