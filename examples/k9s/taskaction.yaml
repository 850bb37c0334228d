# Keys for the view :taskactions of k9s. Copy this file to ~/.config/k9s/plugins/.
plugins:
  taskaction-why:
    shortCut: Shift-W
    description: Why
    scopes: [taskactions]
    command: sh
    args: [-c, 'kubectl taskaction "$@"; printf "\nPress Enter. "; read -r _', "-", why, $NAME, -n, $NAMESPACE, --context, $CONTEXT]
  taskaction-logs:
    shortCut: Shift-L
    description: Logs
    scopes: [taskactions]
    command: sh
    args: [-c, 'kubectl taskaction "$@"; printf "\nPress Enter. "; read -r _', "-", logs, -f, $NAME, -n, $NAMESPACE, --context, $CONTEXT]
  taskaction-retry:
    shortCut: Shift-T
    description: Retry
    scopes: [taskactions]
    confirm: true
    dangerous: true
    command: sh
    args: [-c, 'kubectl taskaction "$@"; printf "\nPress Enter. "; read -r _', "-", retry, $NAME, -n, $NAMESPACE, --context, $CONTEXT]
  taskaction-abort:
    shortCut: Shift-B
    description: Abort
    scopes: [taskactions]
    confirm: true
    dangerous: true
    command: sh
    args: [-c, 'kubectl taskaction "$@"; printf "\nPress Enter. "; read -r _', "-", abort, $NAME, -n, $NAMESPACE, --context, $CONTEXT]
