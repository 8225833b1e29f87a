-- wrk script: posts a JSON body, and prints the figures as the last line.
-- Arguments: the body, and optionally a text that every reply must hold.
-- luacheck: globals wrk wrong setup init response done

local threads = {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = "POST"
  wrk.headers["content-type"] = "application/json"
  wrk.body = args[1]
  if args[2] then
    response = function(_, _, body)
      if not body:find(args[2], 1, true) then wrong = wrong + 1 end
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  for _, thread in ipairs(threads) do failed = failed + thread:get("wrong") end
  print(string.format('[%d, {"per_second": %f, "p50_micros": %d, "p99_micros": %d}]',
    failed, summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99)))
end
