#!lua
-- Authenticate a model call, make its task if need be, choose its output limit and hold the most it can cost.
-- Request  id, handoff_id, proof, provider, model, models, features, base, steps, output {wanted, minimum, maximum,
--          floor}, client_limit, can_tighten, lease_ms; and if they apply task, task_header, task_budget, task_kind,
--          run_id, user, tags, wrap_up, continues, continues_since, queued, is_fallback, forecast, tool_repeats, fingerprint,
--          notice, may_switch, unpriced (its route's name), recounted (a forecast, for observed caps),
--          batch (it runs in the background)
-- Returns  the grant | bad_key | task_header | too_deep | quota | account_paused | account_closed | foreign_response
--          | model_not_allowed | open_ended | tighten | busy | rate_limited | never_fits | over_budget
--          | fallback_short | unpriced | recount | released | notices | cheaper
-- Without allow-oom: when Redis is full, calls stop here while their settlements still land.
--! resident
-- #include keys
-- #include admitting
-- #include holds
-- #include grants
-- #include loops
-- #include notices
-- #include standing

-- The live handoff on the chain, nearest first, that a wrap-up call reports to.
local function handoff_to_wrap_up(chain)
  for depth = #chain, 1, -1 do
    for name, id in pairs(chain[depth].handoffs or {}) do
      if parse_limit_name(name) == CREDITS then return read("handoffs", id) end
    end
  end
end

-- Asks the replica for a lower bound, and tells it what the call could be given.
local function tighten(limits, could_fit)
  local reply = { refused = "tighten", could_fit = could_fit }
  for _, limit in ipairs(limits) do
    local resource = limit.r <= TOKENS and RESOURCES[limit.r]
    if resource then reply[resource] = math.max(0, math.min(limit.room, reply[resource] or limit.room)) end
  end
  return reply
end

-- What a credits limit is asked for: the hold at this output limit, part by part.
local function needed_for(request, limit, output_tokens)
  local forecast, base, steps = request.forecast, request.base, request.steps
  if not forecast or limit.r ~= CREDITS then return nil end
  return {
    input_tokens = base[TOKENS] - forecast.added_output_tokens,
    input_cost = math.max(0, base[CREDITS] - forecast.added_output_cost - forecast.fees - (limit.cover or 0)),
    output_tokens = forecast.added_output_tokens + output_tokens * steps[TOKENS],
    output_cost = forecast.added_output_cost + output_tokens * steps[CREDITS],
    fees = forecast.fees,
    likely_cost = forecast.likely_cost,
    last_cost = forecast.last_cost,
    cached_tokens = forecast.cached_tokens,
    covered = limit.cover and true,
  }
end

local function refuse_call(chain, limit, request, grant)
  local is_for_money = request.may_switch and not request.wrap_up and limit.r == CREDITS and limit.window ~= MINUTE
  local cheaper = is_for_money and setting(chain, "near_cap_model")
  if cheaper then return { refused = "cheaper", model = cheaper } end
  local needed = request.base[limit.r] + grant * request.steps[limit.r] - (limit.cover or 0)
  request.needed_for = needed_for(request, limit, grant)
  -- A bound that has yet to be tightened says little about the other limits.
  request.needs = { credits = 1, tokens = 1, calls = 1 }
  for r = CREDITS, request.can_tighten and 0 or TOKENS do
    request.needs[RESOURCES[r]] = r == limit.r and needed or request.base[r] + request.output.minimum * request.steps[r]
  end
  return refuse_at(chain, limit, math.min(AMOUNT_MAX, needed), request)
end

-- Calls that wait for the rest of a cap have no claim on a share of it.
local function has_share_in(chain, limit)
  for depth = limit.depth + 1, limit.kept and #chain or 0 do
    local unused = chain[depth].unused and chain[depth].unused[RESOURCES[limit.r]]
    if unused and unused[FREE] > 0 then return true end
  end
end

-- A call wants its whole input and a usual answer. Of time and bytes it can do with a small slice.
local function plan_purchases_for(chain, limits, asks, request)
  local base, steps, output = request.base, request.steps, asks[OUTPUT]
  local further_tokens = math.max(0, math.min(output.wanted, output.floor) - output.minimum)
  return plan_purchases(chain, limits, function(limit, at_least)
    local r, ask = limit.r, asks[GRANT_OF[limit.r]]
    local least, usual = base[r] + ask.minimum * steps[r], base[r] + math.min(ask.wanted, ask.floor) * steps[r]
    return math.max(least, r == TOKENS and usual or math.min(usual, at_least))
  end, base[CREDITS] + output.minimum * steps[CREDITS], further_tokens * steps[CREDITS])
end

local function granted(hold, remaining, near_cap, notice)
  return {
    is_near_cap = near_cap or notice and true,
    notice = notice,
    account = hold.account,
    key = hold.key,
    held = hold.held,
    grants = hold.grants,
    remaining = remaining,
    wraps_up = hold.wraps_up,
    loop_repeats = hold.loop_repeats,
    would_block = hold.would_block,
    least_output = hold.least_output,
    seq = tree.seq,
  }
end

return serve(function(request)
  local earlier = read("holds", request.id)
  if earlier then return granted(earlier, credits_free(chain_of(earlier.account))) end
  if read("ended", request.id) then return { refused = "released" } end

  local key, refusal = authenticate(request.proof)
  if not key then return refusal end
  local task_header = setting(chain_of(key.account), "task_header")
  if task_header ~= request.task_header then return { refused = "task_header", header = task_header } end
  local continues = request.continues and path_since(request.continues, request.continues_since or 0)
  if continues and not covers(key.account, continues) then return { refused = "foreign_response" } end
  local chain
  chain, refusal = admit_to_account(key, request)
  refusal = refusal or (not request.wrap_up and watch_for_loop(chain, request))
  refusal = refusal or (request.notice == "unknown" and ask_for_notices(chain))
  if refusal then return refusal end

  local output, base, steps = request.output, request.base, request.steps
  local is_strict = request.client_limit and setting(chain, "output_limit") == "strict"
  if is_strict then output.minimum = output.wanted end
  local asks = { output, CONTEXT.time_slice, CONTEXT.bytes_slice }
  local handoff = request.wrap_up and handoff_to_wrap_up(chain)
  local wrapping_up = handoff and not handoff.wrapped_up
  local limits, owners, observed = limits_on(chain, 1, wrapping_up)
  local grants, verdict, limit = choose_grants(limits, asks, base, steps)
  local saving = request.forecast and (not grants or verdict[OUTPUT]) and request.forecast.cache_saving or 0
  local uncovered_room = saving > 0 and cover(chain, limits, saving)
  if uncovered_room then
    if not is_strict then output.minimum = request.forecast.least_output end
    grants, verdict, limit = choose_grants(limits, asks, base, steps)
  end

  -- A lower bound costs nothing, so it is tried before anything is bought.
  local in_way = owners and (limit or verdict[OUTPUT] or verdict[TIME] or verdict[BYTES])
  local purchases = in_way
    and not (request.can_tighten and in_way.r <= TOKENS)
    and plan_purchases_for(chain, limits, asks, request)
  if purchases then
    grants, verdict, limit = choose_grants(limits, asks, base, steps)
  end

  if not grants and verdict == "short" then
    local r = limit.r
    local least = asks[GRANT_OF[r]].minimum
    -- Counting is worth its time only if a shorter prompt could fit, perhaps at half the long-context rates.
    local could_fit = least * steps[r] / 2 < limit.room or limit.window == MINUTE
    if request.can_tighten and r <= TOKENS then return tighten(limits, could_fit) end
    if request.is_fallback then return { refused = "fallback_short" } end
    return refuse_call(chain, limit, request, least)
  end
  limit = limit or verdict[OUTPUT]
  if limit and request.can_tighten and limit.r <= TOKENS then return tighten(limits, true) end
  if not grants then return busy_at(chain, limit) end
  local whole = limit and output_held_out_for(chain, limit, request, grants[OUTPUT])
  if whole and request.is_fallback and limit.window ~= MINUTE then return { refused = "fallback_short" } end
  if whole then return refuse_call(chain, limit, request, whole) end
  -- First come, first served: calls of this replica have long been waiting on the accounts in `queued`.
  if request.queued then
    for _, waited_on in ipairs(limits) do
      local is_queued = request.queued[chain[waited_on.depth].path] == waited_on.name
      if is_queued and not has_share_in(chain, waited_on) then return busy_at(chain, waited_on) end
    end
  end

  local notice, is_loose
  if request.notice and request.notice ~= "unknown" then
    notice, is_loose = notice_for(chain, request, wrapping_up)
    if is_loose then return tighten(limits, true) end
  end

  local is_near_observed
  if observed then
    is_loose, is_near_observed = observe_call(chain, observed, asks, request)
    if is_loose then return { refused = "recount" } end
  end

  local held, root = { 0, 0, 0, 0, 0, 0 }, chain[1].tallies[LIFE]
  for r = 1, #GRANT_OF do
    local grant = grants[GRANT_OF[r]]
    if grant > 0 or r <= CALLS then held[r] = base[r] + grant * steps[r] end
    if held[r] > AMOUNT_MAX - root[HELD + r] then return { refused = "too_large", resource = RESOURCES[r] } end
  end
  -- No refusals below: Redis keeps the writes of a script that stops halfway.
  local hold = {
    id = request.id,
    key = key.id,
    held = held,
    grants = grants,
    provider = request.provider,
    model = request.model,
    batch = request.batch,
    user = request.user,
    tags = request.tags,
    features = request.features[1] and request.features,
    would_block = request.would_block,
    would_drain = request.would_drain,
    least_output = is_observed(chain, #chain) and output.minimum or nil,
    least = { base[CREDITS] + output.minimum * steps[CREDITS], base[TOKENS] + output.minimum * steps[TOKENS] },
    loop_repeats = chain[#chain].loop and chain[#chain].loop.repeats,
  }
  if uncovered_room and held[CREDITS] > uncovered_room then
    hold.cover = { room = math.max(0, uncovered_room), cached_tokens = request.forecast.cached_tokens }
  end
  for grant, drained in pairs(verdict) do
    if drained.window ~= MINUTE then
      hold.drained = hold.drained or { run_id = request.run_id }
      hold.drained[GRANT_NAMES[grant]] = { depth = drained.depth, name = drained.name }
    end
  end
  if handoff then
    hold.wraps_up, hold.took_reserve = handoff.id, wrapping_up or nil
    handoff.wrapped_up = true
    save("handoffs", handoff.id, handoff)
  end
  if purchases then make_purchases(purchases, hold) end
  expect_answer(chain[#chain], request)
  place_hold(chain, hold, owners, NOW + request.lease_ms)
  return granted(hold, credits_free(chain), is_near_observed or is_near_cap(limits, output, base, steps), notice)
end)
