-- Runs one operation for each request in ARGV, and answers each in MessagePack, which keeps
-- integers exact where cjson and tostring keep 14 digits. A refusal is {refused = "<name>", ...}.
-- #include records
local tree = read("tree", "tree")

local function save_tree()
  save("tree", "tree", tree)
end

-- Windows are numbered 1 life, 2 minute, 3 hour, 4 day, 5 week, 6 month. Lua has no calendar, so when
-- one has ended the replica is asked for the next one's bounds, which must contain Redis's own time.
local LIFE, MINUTE, WINDOWS = 1, 2, 6
-- A clock that is this far from the tree's last minute has stepped, or nothing has run meanwhile.
local LEAP_MS = 3600000

-- A window's start is also its name, and never goes back. So after the clock has, a window keeps its start
-- and its figures, and only its end is brought forward.
local function roll_windows(calendar)
  local starts, ends = tree.starts, tree.ends
  local went_back, leapt = NOW < ends[MINUTE] - LEAP_MS and STEP_MS == 0, NOW > ends[MINUTE] + LEAP_MS
  local stale = went_back or NOW >= ends[MINUTE]
  for window = MINUTE + 1, WINDOWS do
    if went_back or NOW >= ends[window] then
      if not (calendar and calendar.starts[window] <= NOW and NOW < calendar.ends[window]) then return false end
      stale = true
    end
  end
  if not stale then return true end
  for window = MINUTE, WINDOWS do
    if went_back or NOW >= ends[window] then
      local start = window == MINUTE and NOW - NOW % 60000 or calendar.starts[window]
      if not (went_back or (leapt and start == starts[window])) then
        -- After a change of time zone the new window may not reach back into the one that just ended.
        starts[window] = math.max(start, ends[window], starts[window] + 1)
      end
      ends[window] = window == MINUTE and start + 60000 or calendar.ends[window]
    end
  end
  save_tree()
  return true
end

-- The time stands still in a run, so its requests share one check of the windows.
local is_rolled

local function answer(operation, request)
  -- A tree that is being restored has keys but no record yet, and must not be founded over them.
  if not tree and request.found and redis.call("EXISTS", PREFIX .. "restoring") == 0 then
    tree = {
      root = request.found.root,
      timezone = request.found.timezone,
      starts = { 0, 0, 0, 0, 0, 0 },
      ends = { 0, 0, 0, 0, 0, 0 },
      owned = { 0, 0, 0, 0, 0, 0 },
      seq = 0,
      archived = 0,
      events = 0,
      handoffs = 0,
      trades = 0,
      accounts = 0,
      holds = 0,
      stored = 0,
    }
  end
  if not tree then return cmsgpack.pack({ refused = "no_tree" }) end
  is_rolled = is_rolled or roll_windows(request.calendar)
  if not is_rolled then return cmsgpack.pack({ refused = "stale_calendar", timezone = tree.timezone, now = NOW }) end
  -- A request that carries `once` is done once: a repeat gets the first answer.
  local once = request.once
  local earlier = once and redis.call("GET", PREFIX .. "once:" .. once.id)
  if earlier then return earlier end
  local reply = operation(request)
  local packed = cmsgpack.pack(reply)
  if once and not reply.refused then write("SET", "once:" .. once.id, packed, "PXAT", expiry_in(once.ttl_ms)) end
  return packed
end

-- Ends an operation that has written with `reply`, and leaves nothing written.
local function take_back(reply)
  error({ taken_back = reply })
end

-- Redis's own errors don't say where they arose, and scripts have no `debug`. But `error` can name each caller.
local function describe_bug(problem)
  if type(problem) == "table" and problem.taken_back then return cmsgpack.pack(problem.taken_back) end
  local text = type(problem) == "table" and problem.err or tostring(problem)
  for level = 4, 8 do
    local place = string.match(select(2, pcall(error, "", level)), "^user_%l+:%d+")
    if place then text = text .. ", from " .. place end
  end
  return cmsgpack.pack({ bug = text })
end

-- A bug leaves nothing written. The requests that shared its run are sent again, each in a run of its own.
local function serve(operation)
  local replies = {}
  local is_done, bug = xpcall(function()
    for index = 2, #ARGV do
      replies[index - 1] = answer(operation, cmsgpack.unpack(ARGV[index]))
    end
    flush()
  end, describe_bug)
  if is_done then return replies end
  roll_back()
  return #ARGV == 2 and { bug } or redis.status_reply("APART")
end
