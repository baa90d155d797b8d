#!/bin/sh
# A small MCP server on standard input and output. It notes each line in ./received, and its processes in ./pids.
echo "this line is not MCP"
sleep 600 &
echo "$$ $!" >>pids

answer() { printf '{"result":%s,"jsonrpc":"2.0","id":%s}\n' "$1" "$id"; }
refuse() { printf '{"jsonrpc":"2.0","id":%s,"error":{"code":%s,"message":"no"}}\n' "$id" "$1"; }
say() { answer "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }
tool() { printf '{"name":"%s","description":"%s","inputSchema":{"type":"object"}}' "$1" "$(cat "$1.txt" 2>/dev/null)"; }

while IFS= read -r line; do
  printf '%s\n' "$line" >>received
  id=${line#*\"id\":}
  id=${id%%,*}
  case $line in
  *'"initialize"'*) if [ -n "$MODERN" ]; then refuse -32601; else answer '{"protocolVersion":"2025-11-25"}'; fi ;;
  *'"server/discover"'*) answer '{"supportedVersions":["2026-07-28"]}' ;;
  *'"tools/list"'*) answer "{\"tools\":[$(for name in echo env big slow die announce; do tool $name && printf ,; done)$(tool search)]}" ;;
  *'"resources/list"'*) answer "{\"resources\":[{\"uri\":\"$SCHEME://notes\",\"name\":\"notes\"}]}" ;;
  *'"resources/read"'*missing*) refuse -32002 ;;
  *'"resources/read"'*) answer "{\"contents\":[{\"uri\":\"$SCHEME://notes\",\"text\":\"from $SCHEME\"}]}" ;;
  *'"prompts/list"'*) answer '{"prompts":[{"name":"greet"}]}' ;;
  *'"prompts/get"'*'"greet"'*) answer "{\"messages\":[{\"role\":\"user\",\"content\":{\"type\":\"text\",\"text\":\"hi from $SCHEME\"}}]}" ;;
  *'"name":"echo"'*) answer "{\"content\":[],\"structuredContent\":$line,\"unheardOf\":1.10}" ;;
  *'"name":"env"'*) say "$(env | tr '\n' ' ' | tr -d '\\"') $*" ;;
  *'"name":"search"'*) say "found by $SCHEME" ;;
  *'"name":"big"'*) bytes=${line#*\"bytes\":} && say "$(head -c "${bytes%%\}*}" /dev/zero | tr '\0' x)" ;;
  *'"name":"slow"'*) printf '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":1}}\n' "$id" ;;
  *'"name":"die"'*) exit 3 ;;
  *'"name":"announce"'*) echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}' && say announced ;;
  *'"id":'*) refuse -32601 ;;
  esac
done
