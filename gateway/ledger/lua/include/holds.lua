-- A hold's life: placed, then settled, released or expired, and for a call perhaps corrected once.
-- An open hold is in `holds`. An ended one is its journal entry, which `ended` finds by the hold's id.
-- #include handoffs
-- #include indexes
-- #include moves
-- #include spend
-- #include outcomes
-- #include would_block
local NOTHING = { 0, 0, 0, 0, 0, 0 }

local function ended_hold(id)
  local seq = read("ended", id)
  local entry = seq and read("journal", digits(seq))
  return entry and as_moved(entry)
end

local function place_hold(chain, hold, owners, expires)
  local account = chain[#chain]
  hold.account, hold.started, hold.windows, hold.owners = account.path, NOW, current_windows(), owners
  -- The journal has no entry for a placing, so this tells an audit which of its readings came before.
  hold.reading = tree.reading
  set_aside(chain, hold, hold.held, 1)
  account.holds = account.holds + 1
  for depth = 1, #chain do
    chain[depth].active = NOW
  end
  save("holds", hold.id, hold)
  set_timer("hold", hold.id, expires)
  if hold.batch then write("ZADD", "batch_holds", "0", by_account(hold)) end
end

-- For a hold that lasts. Where the root enforces no cap, half the range is kept for calls, so that it can't stop the tree.
local function too_large_to_last(chain, amounts)
  for r, resource in ipairs(RESOURCES) do
    local most = chain[1].caps[resource] and not is_observed(chain, 1) and AMOUNT_MAX or math.floor(AMOUNT_MAX / 2)
    if amounts[r] > 0 and amounts[r] > most - chain[1].tallies[LIFE][HELD + r] then
      return { refused = "too_large", resource = resource }
    end
  end
end

-- What follows any change of what a chain has used or holds.
local function after_charge(chain, by, model)
  local closed, blocked
  for depth = 1, #chain do
    local account = chain[depth]
    if account.outcome then refresh_outcome(account, model) end
    closed, blocked = closed or account.state == "closed", blocked or account.handoffs
  end
  if closed then sweep(chain, by) end
  if blocked then review_handoffs(chain) end
  if CONTEXT.notify then alert_on(chain) end
end

local function file_ending(chain, entry, tags)
  if entry.basis ~= "released" then file_spend(chain, entry, tags) end
  post_entry(entry, chain)
  save("ended", entry.id, entry.seq)
  if entry.overrun then post_event("call.overrun", entry) end
  after_charge(chain, entry.by, entry.model)
  return entry
end

local function is_overrun(held, charged)
  return charged[CREDITS] > held[CREDITS] or (held[TOKENS] > 0 and charged[TOKENS] > held[TOKENS]) or nil
end

-- A call that went under cover is flagged if the provider missed its cache, or it cost more than was left.
local function note_cover(entry, terms)
  if not terms or entry.basis == "released" then return end
  local over = math.max(0, entry.charged[CREDITS] - terms.room)
  local missed = entry.basis == "usage" and (entry.usage.cache_read_tokens or 0) < terms.cached_tokens
  entry.cover, entry.covered, entry.cover_cost = terms, missed or over > 0 or nil, over > 0 and over or nil
end

-- Ends an open hold, and returns its entry. `use` has `status`, `basis`, `charged` and what else is known.
local function end_hold(hold, use)
  local chain = chain_of(hold.account)
  local account = chain[#chain]
  local entry = {
    kind = is_tool_hold(hold) and "hold" or "call",
    id = hold.id,
    by = hold.key,
    account = hold.account,
    started = hold.started,
    at = NOW,
    held = hold.held,
    charged = use.charged,
    overrun = is_overrun(hold.held, use.charged),
    windows = hold.windows,
    owners = hold.owners,
    provider = hold.provider,
    model = hold.model,
    memo = hold.memo,
    reading = hold.reading,
    labels = labels_on(chain),
    user = hold.user,
  }
  for name, value in pairs(use) do
    entry[name] = value
  end
  note_cover(entry, hold.cover)
  if hold.would_block or hold.would_drain then file_would_block(hold, entry) end
  if is_tool_hold(hold) then
    entry.key, entry.tool, entry.on_expiry, tree.holds = hold.key, hold.tool, hold.on_expiry, tree.holds - 1
    write("ZREM", "hold_index", by_account(hold))
  end
  if hold.batch then
    entry.batch = hold.batch
    write("ZREM", "batch_holds", by_account(hold))
  end
  set_aside(chain, hold, hold.held, -1)
  consume(entry, chain, hold, entry.charged)
  account.holds = account.holds - 1
  for depth = 1, #chain do
    chain[depth].active = NOW
  end
  save("holds", hold.id)
  set_timer("hold", hold.id)
  return file_ending(chain, entry, hold.tags)
end

-- A dead replica's call may have run in full, so it is charged in full. A tool's hold is returned, unless it asks not to be.
local function expire_hold(hold)
  if hold.on_expiry == "charge" then
    local charged = { unpack(hold.held) }
    charged[STORAGE] = 0
    return end_hold(hold, { status = "expired", basis = "tool", charged = charged })
  end
  if is_tool_hold(hold) then return end_hold(hold, { status = "expired", basis = "released", charged = NOTHING }) end
  account_at(hold.account).call_expired = NOW
  return end_hold(hold, { status = "expired", basis = "hold", charged = hold.held })
end

-- Replaces a call's charge, in the windows and with the owners that the call drew on.
local function correct_call(call, entry)
  local chain = chain_of(call.account)
  if not chain or chain[#chain].created > call.started then return no_account(call.account) end
  entry.kind, entry.corrects, entry.change = "correction", call.seq, {}
  for _, field in ipairs({ "id", "by", "started", "held", "windows", "owners", "provider", "model", "labels", "request_id" }) do
    entry[field] = entry[field] or call[field]
  end
  entry.trace_id, entry.user, entry.payers = entry.trace_id or call.trace_id, call.user, call.payers
  entry.follows, entry.followed_by = entry.follows or call.follows, entry.followed_by or call.followed_by
  for r = 1, #RESOURCES do
    entry.change[r] = entry.charged[r] - call.charged[r]
  end
  entry.overrun, entry.would_block = is_overrun(call.held, entry.charged), call.would_block
  note_cover(entry, call.cover)
  tally_spend(chain, call, -1)
  consume(entry, chain, call, entry.change)
  return file_ending(chain, entry)
end
