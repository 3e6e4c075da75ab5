#!lua flags=allow-oom
-- Count the journal's next entries in the accounts' activity. Once all are counted, rank afresh the accounts that
-- they, or the passing of time, have moved: so an account with many calls is ranked once for them all.
-- `tree/activity` has the last entry counted, and when an account is next due to be ranked.
-- Request  up_to (the last entry to count; without it, the latest)
-- Returns  {more, up_to}
-- #include activity
-- Redis serves nobody else during a script, so a backlog is cleared in slices.
local ENTRIES_MAX, MOVED_MAX, RANKED_MAX = 200, 100, 40
local RANKINGS = { "by_spend", "by_time_left", "activity_due" }
for _, period in ipairs(PERIODS) do
  for _, name in ipairs({ "by_spend:", "by_own_spend:", "by_excess:" }) do
    RANKINGS[#RANKINGS + 1] = name .. period
  end
end
local moved, moved_count

local function note_moved(path)
  if moved[path] then return end
  moved[path], moved_count = true, moved_count + 1
  local due = tonumber(redis.call("ZSCORE", PREFIX .. "activity_due", path))
  if not due or due > NOW then write("ZADD", "activity_due", digits(NOW), path) end
end

-- Adds `own` and the first `width` amounts to the row that has this start.
local function add(rows, start, own, amounts, width)
  local at = #rows
  while at > 0 and rows[at][1] > start do
    at = at - 1
  end
  if at == 0 or rows[at][1] < start then
    at = at + 1
    table.insert(rows, at, { start, unpack({ 0, 0, 0, 0, 0, 0, 0 }, 1, 1 + width) })
  end
  local row = rows[at]
  row[OWN] = math.max(0, math.min(AMOUNT_MAX, row[OWN] + own))
  for r = 1, width do
    row[OWN + r] = math.max(0, math.min(AMOUNT_MAX, row[OWN + r] + amounts[r]))
  end
end

-- A charge counts when its call began, as it does in the caps.
local function count_charge(entry, amounts)
  local began, depth, slash = entry.started or entry.at, 0, 0
  -- A purchase fills its buyer's caps, but the credits stay in the tree.
  local paid_out = entry.kind == "purchase" and 0 or amounts[CREDITS]
  repeat
    depth, slash = depth + 1, string.find(entry.account, "/", slash + 1, true)
    if depth >= (entry.top or 1) then
      local path, own = slash and string.sub(entry.account, 1, slash - 1) or entry.account, slash and 0 or paid_out
      local activity = activity_of(path)
      add(activity.slots, began - began % SLOT_MS, own, amounts, #RESOURCES)
      for _, period in ipairs(PERIODS) do
        add(activity[period], entry.windows[WINDOW[period]], own, amounts, 1)
      end
      save("activity", path, activity)
      note_moved(path)
    end
  until not slash
end

-- A retired account's spend passes to its parent, as it does in the reports.
local function pass_to_parent(path)
  local parent_path = string.match(path, "^(.*)/")
  local activity, parent = activity_of(path), activity_of(parent_path)
  for series in pairs(ROWS_KEPT) do
    for _, row in ipairs(activity[series]) do
      add(parent[series], row[1], row[OWN], { 0, 0, 0, 0, 0, 0 }, #row - OWN)
    end
  end
  save("activity", path)
  save("activity", parent_path, parent)
  note_moved(path)
  note_moved(parent_path)
end

-- Adds an activity (sign 1) to the accounts above `path` that aren't above `other` too, or takes it off (sign -1).
local function carry_above(path, other, activity, sign)
  local above = string.match(path, "^(.*)/")
  while not covers(above, other) do
    local theirs = activity_of(above)
    for series in pairs(ROWS_KEPT) do
      for _, row in ipairs(activity[series]) do
        local amounts = {}
        for r = 1, #row - OWN do
          amounts[r] = sign * row[OWN + r]
        end
        add(theirs[series], row[1], 0, amounts, #amounts)
      end
    end
    save("activity", above, theirs)
    note_moved(above)
    above = string.match(above, "^(.*)/")
  end
end

-- The entry's accounts are many, so it ends the slice, and they are ranked in later ones.
local function follow_move(entry)
  carry_above(entry.from, entry.account, activity_of(entry.from), -1)
  carry_above(entry.account, entry.from, activity_of(entry.from), 1)
  local due = {}
  for _, rest in ipairs(entry.moved) do
    save("activity", entry.account .. rest, read("activity", entry.from .. rest))
    save("activity", entry.from .. rest)
    for _, word in ipairs({ digits(NOW), entry.from .. rest, digits(NOW), entry.account .. rest }) do
      due[#due + 1] = word
    end
  end
  write_all("ZADD", "activity_due", due)
  moved_count = math.max(moved_count, MOVED_MAX)
end

local function count_entry(entry)
  if entry.kind == "spend_imported" then
    -- It fills caps, but was not spent here, or now.
    for _, account in ipairs((chain_towards(entry.account))) do
      note_moved(account.path)
    end
  elseif entry.charged then
    if entry.basis ~= "released" or entry.change then count_charge(entry, entry.change or entry.charged) end
  elseif entry.kind == "account_retired" then
    pass_to_parent(entry.account)
  elseif entry.kind == "account_moved" then
    follow_move(entry)
  elseif entry.kind ~= "account_created" and (entry.caps or entry.state) then
    note_moved(entry.account)
  end
end

-- By account: its latest call, with those just before it that count in the same rows added to it.
local runs = {}

local function count_runs()
  for _, run in pairs(runs) do
    count_charge(run, run.charged)
  end
  runs = {}
end

local function is_alike(run, entry)
  if run.started - run.started % SLOT_MS ~= entry.started - entry.started % SLOT_MS then return false end
  for window = MINUTE + 1, WINDOWS do
    if run.windows[window] ~= entry.windows[window] then return false end
  end
  return true
end

-- A busy account's calls are added up first, and go up its chain once.
local function take_entry(entry)
  local run = runs[entry.account]
  if entry.kind ~= "call" or entry.basis == "released" then
    count_runs()
    count_entry(entry)
  elseif run and is_alike(run, entry) then
    for r = 1, #RESOURCES do
      run.charged[r] = run.charged[r] + entry.charged[r]
    end
  else
    if run then count_charge(run, run.charged) end
    runs[entry.account] = entry
    note_moved(entry.account)
  end
end

local function drop_old_rows(path, activity)
  for series, most in pairs(ROWS_KEPT) do
    local rows = activity[series]
    while #rows > most or (series == "slots" and rows[1] and rows[1][1] < period_start("hour")) do
      table.remove(rows, 1)
      save("activity", path, activity)
    end
  end
end

-- When a slot next leaves the rate or the hour, or a cap resets.
local function next_move(activity, caps)
  local soonest = math.huge
  for _, row in ipairs(activity.slots) do
    local leaves_rate = row[1] + SLOTS_IN_RATE * SLOT_MS
    soonest = math.min(soonest, caps[1] and leaves_rate > NOW and leaves_rate or row[1] + SLOTS_IN_HOUR * SLOT_MS)
  end
  for _, cap in ipairs(caps) do
    soonest = math.min(soonest, resets_at(cap) or soonest)
  end
  return soonest < math.huge and soonest or nil
end

local function rank(path)
  local chain, activity = chain_of(path), activity_of(path)
  drop_old_rows(path, activity)
  if not chain then
    for _, ranking in ipairs(RANKINGS) do
      place(ranking, path)
    end
    return
  end
  local account, caps = chain[#chain], drawn_caps(chain, activity)
  for _, period in ipairs(PERIODS) do
    local spent = used_in(account, activity, period, CREDITS)
    local usual, is_unusual = usual_for(activity, period, spent)
    place_spend("by_spend:" .. period, path, spent)
    place_spend("by_own_spend:" .. period, path, own_credits_in(activity, period))
    place_spend("by_excess:" .. period, path, is_unusual and spent - usual or 0)
  end
  place_spend("by_spend", path, account.tallies[LIFE][CREDITS])
  place_caps(path, caps)
  place("activity_due", path, next_move(activity, caps))
end

local function clear_ended_periods(state)
  for _, period in ipairs({ "day", "month" }) do
    if state[period] ~= period_start(period) then
      state[period] = period_start(period)
      for _, name in ipairs({ "by_spend:", "by_own_spend:", "by_excess:" }) do
        write("UNLINK", name .. period)
      end
      save("tree", "activity", state)
    end
  end
end

return serve(function(request)
  local state = read("tree", "activity")
  if not state then
    state = { seq = 0 }
    -- Release 1.0.0 ranked caps in this set.
    write("UNLINK", "by_fullness")
  end
  clear_ended_periods(state)
  local up_to = math.min(tree.seq, request.up_to or tree.seq)
  if state.seq >= up_to and NOW < (state.due or math.huge) then return { more = false } end

  moved, moved_count, state.seq = {}, 0, math.max(state.seq, tree.archived)
  local ids = {}
  for seq = state.seq + 1, math.min(up_to, state.seq + ENTRIES_MAX) do
    ids[#ids + 1] = digits(seq)
  end
  for _, packed in ipairs(ids[1] and redis.call("HMGET", PREFIX .. "journal", unpack(ids)) or {}) do
    if moved_count >= MOVED_MAX then break end
    state.seq = state.seq + 1
    if packed then take_entry(cmsgpack.unpack(packed)) end
  end
  count_runs()
  if state.seq >= up_to then
    local due = redis.call("ZRANGEBYSCORE", PREFIX .. "activity_due", "-inf", digits(NOW), "LIMIT", 0, RANKED_MAX)
    for _, path in ipairs(due) do
      rank(path)
    end
  end
  state.due = tonumber(redis.call("ZRANGE", PREFIX .. "activity_due", 0, 0, "WITHSCORES")[2])
  save("tree", "activity", state)
  return { more = state.seq < up_to or NOW >= (state.due or math.huge), up_to = up_to }
end)
