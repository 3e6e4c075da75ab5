-- Limits: every cap and balance that a use is checked against, in one shape.
--   free  what can be held now
--   room  what could be held once the model calls in flight have returned all that they can
--   kept  where shares are reserved: what those of other accounts take from `free`
-- Only this file says what is available: `figures_of` for every use, `cover` for one call, and `is_observed`
-- for which caps bind at all.
-- #include doubt
-- #include reserved
-- #include tools
local WINDOW = { [""] = 1, minute = 2, hour = 3, day = 4, week = 5, month = 6 }
-- Under this name, the repeats that a looping account is allowed have the shape of a limit (see loops.lua).
local LOOP = "calls/loop"
local parsed_names = {}

-- "credits/day" as its resource's number and its window's. A balance's name, "credits/balance", has no window.
-- The cap of one tool, "credits/day@search", has that tool's name as well.
local function parse_limit_name(name)
  local parsed = parsed_names[name]
  if not parsed then
    local resource, period, tool = string.match(name, "^([^/@]+)/?([^@]*)@?(.*)$")
    parsed = { RESOURCE[resource], WINDOW[period], tool ~= "" and tool or nil }
    parsed_names[name] = parsed
  end
  return parsed[1], parsed[2], parsed[3]
end

-- A cap with what was approved for the current window.
local function ceiling_of(account, name, window)
  local extra = account.extra and account.extra[name]
  local ceiling = account.caps[name]
  if extra and extra.start == tree.starts[window] then return math.min(AMOUNT_MAX, ceiling + extra.amount) end
  return ceiling
end

-- What is left for the chain of a cap's `available` (its FREE or ROOM, as `figure` says), after the shares of
-- the accounts beside it. Where a cap has less than was reserved, an account may still use its own share.
local function after_shares(chain, depth, resource, figure, available)
  for level = depth, #chain do
    local all, child = chain[level].shares, chain[level + 1]
    if all and all[resource] then
      local own = (child and child.unused and child.unused[resource] or NO_SHARE)[figure]
      available = available - math.min(all[resource][figure] - own, math.max(0, available - own))
    end
  end
  return available
end

-- The figures of the named limit at `depth`, or nothing if there is none. `wrapping_up` opens the reserve.
local function figures_of(chain, depth, name, wrapping_up)
  local account = chain[depth]
  local r, window, tool = parse_limit_name(name)
  local ceiling, used, held, lasting, reserve
  if window and not account.caps[name] then return nil end
  if tool then
    local tally = tool_tallies(account, tool)[window]
    ceiling, used, held = ceiling_of(account, name, window), tally[r], tally[HELD + r]
    return r, ceiling - used - held, ceiling - used - held, window, ceiling, used, held, 0
  elseif window then
    local tally = account.tallies[window]
    ceiling, used, held, lasting = ceiling_of(account, name, window), tally[r], tally[HELD + r], tally[LASTING + r] or 0
    reserve = r == CREDITS and window ~= MINUTE and not wrapping_up and setting(chain, "wrap_up_reserve", depth)
  elseif name == LOOP then
    if not account.loop then return nil end
    return r, 0, 0, nil, account.loop.limit, account.loop.repeats, 0, 0
  else
    local balance = balance_of(account, RESOURCES[r])
    if not balance then return nil end
    ceiling, used, held, lasting = balance.total, 0, balance.held, balance[LASTING_FIELD]
  end
  -- The reserve is inherited, so it may meet a cap too small for it.
  reserve = reserve and math.min(reserve, math.floor(ceiling / 2)) or 0
  -- A call in flight returns its slot of a calls/minute cap only by failing, which is not worth waiting for.
  if r == CALLS and window == MINUTE then lasting = held end
  local left = ceiling - used - reserve
  local free, room = left - held, left - lasting
  for level = depth, window and window ~= MINUTE and #chain or 0 do
    if chain[level].shares then
      room = after_shares(chain, level, RESOURCES[r], ROOM, room)
      free = math.min(room, after_shares(chain, level, RESOURCES[r], FREE, free))
      return r, free, room, window, ceiling, used, held, reserve, left - held - free
    end
  end
  return r, free, room, window, ceiling, used, held, reserve
end

local function limit_of(chain, depth, name, wrapping_up)
  local r, free, room, window, ceiling, used, held, reserve, kept = figures_of(chain, depth, name, wrapping_up)
  return r
    and {
      depth = depth,
      name = name,
      r = r,
      window = window,
      ceiling = ceiling,
      used = used,
      held = held,
      reserve = reserve,
      free = free,
      room = room,
      kept = kept,
    }
end

-- Whether the caps of the account at `depth` are only watched. What it owns always binds.
local function is_observed(chain, depth)
  return setting(chain, "enforcement", depth) == "observe"
end

-- The limits that bind a chain from depth `top` down, outermost first; the owners that they name; and the caps
-- that are only observed, if there are any. Of the tools' caps it has only those of `tool`.
local function limits_on(chain, top, wrapping_up, tool)
  local limits, owners, observed = {}, owners_on(chain), nil
  for depth = top, #chain do
    local caps, list = chain[depth].caps, limits
    if next(caps) and is_observed(chain, depth) then
      observed = observed or {}
      list = observed
    end
    for name in pairs(caps) do
      local _, _, only_for = parse_limit_name(name)
      if not only_for or only_for == tool then list[#list + 1] = limit_of(chain, depth, name, wrapping_up) end
    end
  end
  for r = 1, owners and #RESOURCES or 0 do
    if owners[r] > 0 then limits[#limits + 1] = limit_of(chain, owners[r], RESOURCES[r] .. "/balance") end
  end
  return limits, owners, observed
end

-- Lets the credit caps below the nearest account that covers cache misses count on the cache's `saving`.
-- The call still holds its worst case everywhere, so such a cap has nothing free until it ends. It is given
-- the saving only while no other call draws on it, which bounds its loss by one miss.
-- Returns the least room that those caps have without cover, or nothing if there are none.
local function cover(chain, limits, saving)
  local top, least = #chain, nil
  while top > 0 and not own_setting(chain[top], "covers_cache_misses") do
    top = top - 1
  end
  for _, limit in ipairs(top > 0 and limits or {}) do
    if limit.depth > top and limit.r == CREDITS and limit.window and limit.room > 0 then
      least = math.min(limit.room, least or limit.room)
      if limit.free == limit.room then limit.free = limit.free + saving end
      limit.room, limit.cover = limit.room + saving, saving
    end
  end
  return least
end

-- The credits available on the chain, or nil if nothing limits them.
local function credits_free(chain)
  local least, owned
  for depth = #chain, 1, -1 do
    for name in pairs(chain[depth].caps) do
      local r, _, tool = parse_limit_name(name)
      if r == CREDITS and not tool then
        local _, free = figures_of(chain, depth, name)
        if (not least or free < least) and not is_observed(chain, depth) then least = free end
      end
    end
    owned = owned or (chain[depth].balances and select(2, figures_of(chain, depth, "credits/balance")))
  end
  least = least and owned and math.min(least, owned) or least or owned
  return least and math.max(0, least)
end

local function resets_at(limit)
  return limit.window and limit.window ~= LIFE and tree.ends[limit.window] or nil
end

local function tool_of(limit)
  return (select(3, parse_limit_name(limit.name)))
end

local function describe_limit(chain, limit)
  return {
    account = chain[limit.depth].path,
    cap = limit.name,
    limit = limit.ceiling,
    used = limit.used,
    held = limit.held,
    reserve = limit.reserve,
    kept = limit.kept,
    in_doubt = limit.window and limit.r == CREDITS and not tool_of(limit) and in_doubt(chain[limit.depth], limit.window) or nil,
    resets_at = resets_at(limit),
  }
end
