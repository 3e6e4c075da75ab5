-- Which account pays for a call or a batch, and whether its state and settings allow the request.
-- #include models
-- #include observing
-- #include opening
local function lists_feature(allowed, feature)
  if type(allowed) == "string" then return allowed == "allow" end
  for _, name in ipairs(allowed) do
    if name == feature then return true end
  end
  return false
end

local function refuse_by_settings(chain, path, key, request)
  for _, names in ipairs(request.models) do
    if not may_call(chain, names) then return { refused = "model_not_allowed", account = path, model = names[1] } end
  end
  if not (request.unpriced or request.features[1]) then return nil end

  local function is_observe(enforcement)
    return enforcement == "observe"
  end

  -- What has no bound may be observed, unless it could pass a budget that is enforced. That is a permission,
  -- which no manager has to give unless its own account has it.
  local function lets_through(reason, what)
    if not permits(chain, "enforcement", false, is_observe) then return false end
    for _, limit in ipairs((limits_on(chain, 1))) do
      if limit.r <= TOKENS then return false end
    end
    would_block(request, { reason = reason, account = key.account, what = what })
    return true
  end

  if request.unpriced and not lets_through("unpriced_model", request.unpriced) then
    return { refused = "unpriced", account = path, model = request.unpriced }
  end
  for _, feature in ipairs(request.features) do
    if not permits(chain, "open_ended", false, lists_feature, feature) and not lets_through("open_ended_request", feature) then
      return { refused = "open_ended", account = chain[#chain].path, feature = feature }
    end
  end
end

local function open_task(chain, path, key, request)
  return open_accounts(chain, path, key.id, true, function(account, is_last)
    account.task, account.watched, account.by_header, account.maker = true, true, true, key.id
    if is_last then account.caps.credits = request.task_budget end
    if request.task_kind then save("about", account.path, { kind = request.task_kind }) end
  end)
end

-- The paying account's chain, with its task made if need be; or nil and the refusal.
local function admit_to_account(key, request)
  local path = request.task and key.account .. "/" .. request.task or key.account
  local chain, exists = chain_towards(path)
  local refusal = stopped_on(chain)
    or refuse_by_settings(chain, path, key, request)
    or (exists and over_quota("open_holds", chain[#chain].holds))
    or (not exists and refuse_opening(chain, path))
  if refusal then return nil, refusal end
  -- A task is made even if its first call is then refused, since the handoff has to name it.
  if not exists then chain = open_task(chain, path, key, request) end
  return chain
end
