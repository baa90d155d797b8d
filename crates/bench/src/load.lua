-- wrk script: tool calls, with every reply checked.
-- Arguments: tool, tokens file, first number, padding, door (an MCP revision, or rest), prefix of the tool's name.
local threads, heads = {}, {}
local number, before, between, after

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local tool, door = (args[6] or "") .. args[1], args[5]
  local more = args[1] == "read" and '"notes":"' .. string.rep("x", tonumber(args[4])) .. '"'
    or '"amount":12.50,"currency":"USD"'
  local headers, meta = "\r\nMCP-Protocol-Version: " .. door, ""
  if door == "2026-07-28" then
    headers = headers .. "\r\nMcp-Method: tools/call\r\nMcp-Name: " .. tool
    meta = ',"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
      .. '"io.modelcontextprotocol/clientCapabilities":{}}'
  end
  number, good, bad = tonumber(args[3]), 0, 0
  if door == "rest" then
    before, after = '{"rationale":"', '",' .. more .. "}}"
    between = '","tool":"' .. tool .. '","arguments":{"policy":"PL-'
  else
    before, after = '{"jsonrpc":"2.0","id":', '",' .. more .. "}" .. meta .. "}}"
    between = ',"method":"tools/call","params":{"name":"' .. tool .. '","arguments":{"policy":"PL-'
  end
  for token in io.lines(args[2]) do
    table.insert(heads, "POST " .. wrk.path .. " HTTP/1.1\r\nHost: " .. wrk.headers["Host"]
      .. "\r\nAuthorization: Bearer " .. token .. "\r\nContent-Type: application/json"
      .. "\r\nAccept: application/json, text/event-stream" .. headers .. "\r\nContent-Length: ")
  end
end

function request()
  number = number + 1
  local body = before .. number .. between .. number .. after
  return heads[number % #heads + 1] .. #body .. "\r\n\r\n" .. body
end

function response(status, _, body)
  if status == 200 and body:find('"text":"answered"', 1, true) then
    good = good + 1
  else
    bad = bad + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("bad") + errors.connect + errors.read + errors.write + errors.timeout
  io.write(string.format('{"good":%d,"bad":%d,"micros":%d,"median":%d,"p99":%d}\n',
    threads[1]:get("good"), failed, summary.duration, latency:percentile(50), latency:percentile(99)))
end
