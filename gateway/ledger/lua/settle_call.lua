#!lua flags=allow-oom
-- End a model call's hold: charge what it used and return the rest. A repeat changes nothing. A call whose
-- lease had expired is corrected, once. A hold that has not arrived is barred from arriving later.
-- Request  id, entry {basis, charged, model, usage, rates, request_id, follows, followed_by}; and if they apply
--          cut_by (the grant that ran out) with handoff_id, note, conversation {slot, text}, told,
--          need {least, slack, is_next_turn}, next_turn {slack, cache_saving, cached_until, was_uncached};
--          and once the reply has been `unknown`, lost {account, key, held, provider, model, since (that reply's seq)}
-- Returns  {charged, remaining, hold_lost}, or {charged, unknown {seq, archived}} if there is no trace of the call
--! resident
-- #include holds
-- #include loops
-- #include notices
-- #include outlook
-- Far longer than a command can be under way.
local BARRED_MS = DAY_MS
-- Long enough for a person to decide a handoff.
local CONVERSATION_KEPT_MS = DAY_MS

local function after_call(hold, chain, request)
  if request.entry.basis ~= "released" then note_pace(chain[#chain], hold, request.entry.charged, request.next_turn) end
  if request.entry.basis == "usage" then note_answer(chain[#chain], hold) end
  if request.need then note_peak(chain, request.entry.charged[CREDITS], request.need) end
  local conversation = request.conversation
  if conversation then
    write("SET", "conversation:" .. conversation.slot, conversation.text, "PXAT", expiry_in(CONVERSATION_KEPT_MS))
  end
  local handoff = hold.wraps_up and read("handoffs", hold.wraps_up)
  if handoff and request.entry.basis == "released" then
    if hold.took_reserve then handoff.wrapped_up = nil end
    save("handoffs", handoff.id, handoff)
  elseif handoff and request.note then
    add_note(handoff, { by = hold.key, account = hold.account, text = request.note, wrap_up = true })
  end
  -- An answer cut short after it was granted all that was left is the budget's end, as much as a 402 is.
  local drained = request.cut_by and hold.drained and hold.drained[request.cut_by]
  if drained and not hold.wraps_up and not closed_on(chain) then
    local limit = limit_of(chain, drained.depth, drained.name)
    local is_let_off = limit and limit.window and is_observed(chain, limit.depth)
    if limit and not is_let_off and limit.room < hold.held[limit.r] then
      hand_off(chain, limit, hold.held[limit.r], { handoff_id = request.handoff_id, run_id = hold.drained.run_id })
    end
  end
end

-- Puts back a hold that the store has lost, whether or not it fits: the provider has billed the call.
-- If its task was lost with it, the nearest account above pays.
local function replace_lost(id, lost)
  -- Otherwise this may be a repeat, whose entry has gone to the archive.
  if tree.archived > lost.since or ended_hold(id) then return nil end
  local chain = chain_towards(lost.account)
  local hold = { id = id, key = lost.key, held = lost.held, provider = lost.provider, model = lost.model }
  place_hold(chain, hold, owners_on(chain), NOW)
  set_timer("barred", id)
  return hold
end

return serve(function(request)
  local hold, entry = read("holds", request.id), request.entry
  if request.lost and not hold then
    hold = replace_lost(request.id, request.lost)
    entry.hold_lost = hold and true
  end
  entry.status = entry.basis == "released" and "released" or "settled"
  if hold then
    if request.need then recount_drain(hold, request.need) end
    entry = end_hold(hold, entry)
    after_call(hold, chain_of(hold.account), request)
  else
    local call = ended_hold(request.id)
    if not call then
      save("ended", request.id, 0)
      set_timer("barred", request.id, NOW + BARRED_MS)
      return { charged = NOTHING, unknown = { seq = tree.seq, archived = tree.archived } }
    end
    entry = call.status == "expired" and correct_call(call, entry) or call
    if entry.refused then entry = call end
  end
  local chain = chain_of(entry.account)
  if request.told and chain then keep_told(chain[#chain], request.told) end
  return { charged = entry.charged, remaining = chain and credits_free(chain), hold_lost = entry.hold_lost }
end)
