-- The output-limit rule: what a model call is granted of what its limits have available.
-- #include limits
-- A call is granted a quantity of each of three things: output tokens, time and answer bytes.
local OUTPUT, TIME, BYTES = 1, 2, 3
local GRANT_NAMES = { "output", "time", "bytes" }
local GRANT_OF = { OUTPUT, OUTPUT, OUTPUT, TIME, BYTES }

-- How much of its grant `available` pays for, after the fixed part; -1 if not even that.
local function affordable(available, base, step)
  if available < base and base + step > 0 then return -1 end
  return step > 0 and math.floor((available - base) / step) or math.huge
end

-- The output-limit rule, for each of the three grants. Returns the grants and, for each that was cut to
-- what was left, the limit that gave all it had; or nil, "short" or "busy", and the limit in the way.
local function choose_grants(limits, asks, base, steps)
  -- Made at their full size, since growing a table costs more than filling it.
  local now, later, tightest = { false, false, false }, { false, false, false }, { false, false, false }
  local short
  for index = 1, #limits do
    local limit = limits[index]
    local r = limit.r
    local grant = GRANT_OF[r]
    if grant then
      local free, room = affordable(limit.free, base[r], steps[r]), affordable(limit.room, base[r], steps[r])
      if not now[grant] or free < now[grant] then
        now[grant], tightest[grant] = free, limit
      end
      if not later[grant] or room < later[grant] then later[grant] = room end
      -- A spent budget outranks a rate limit, and the outermost one outranks those inside it.
      if room < asks[grant].minimum and (not short or (short.window == MINUTE and limit.window ~= MINUTE)) then short = limit end
    end
  end
  if short then return nil, "short", short end
  -- Time and bytes that nothing limits are metered, but not held.
  local grants, drained = { asks[OUTPUT].wanted, 0, 0 }, {}
  for grant = OUTPUT, BYTES do
    local ask, free = asks[grant], now[grant]
    if free then
      local share = math.min(ask.wanted, math.max(math.floor(free / 2), ask.floor, ask.minimum))
      if share < ask.wanted or share > free then share = math.min(share, math.max(ask.maximum or share, ask.minimum)) end
      if share > free then
        if later[grant] > free then return nil, "busy", tightest[grant] end
        share, drained[grant] = free, tightest[grant]
      end
      grants[grant] = share
    end
  end
  return grants, drained
end

-- The output that a call is refused for, if it would rather wait for that than take the `granted` that `limit` has left.
local function output_held_out_for(chain, limit, request, granted)
  local r, output, base, steps = limit.r, request.output, request.base, request.steps
  -- Better the next minute than an answer cut short, if a whole minute fits what the client asked for.
  if limit.window == MINUTE then
    return request.client_limit and base[r] + output.wanted * steps[r] <= limit.ceiling and output.wanted
  end
  if request.wrap_up or setting(chain, "on_cap") ~= "wait" then return nil end
  -- An account that waits does so for what the client asked for, up to the floor. If it named nothing, or more
  -- than the whole limit buys, it waits for what a quarter of the limit buys.
  local size = limit.ceiling + (limit.window and 0 or chain[limit.depth].tallies[LIFE][r])
  local usual = math.min(output.wanted, output.floor, output.maximum or output.wanted)
  local most = affordable(size - limit.reserve, base[r], steps[r])
  local whole = request.client_limit and usual <= most and usual or math.min(usual, math.floor(most / 4))
  return granted < whole and whole
end

local function is_near_cap(limits, output, base, steps)
  -- Whether a call this many times as large would not be granted its output at once.
  local NEAR_CAP_FACTOR = 4
  local tokens = math.min(output.wanted, output.floor)
  for index = 1, #limits do
    local r = limits[index].r
    if r <= TOKENS and limits[index].free < NEAR_CAP_FACTOR * (base[r] + tokens * steps[r]) then return true end
  end
end
