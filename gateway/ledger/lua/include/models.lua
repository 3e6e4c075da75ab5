-- Whether an account's `models` list lets it call a model, given every spelling of the model's name.
-- #include chain
local function lists_model(patterns, names)
  for _, pattern in ipairs(patterns) do
    local stem = string.sub(pattern, -1) == "*" and string.sub(pattern, 1, -2)
    for _, name in ipairs(names) do
      if name == pattern or (stem and string.sub(name, 1, #stem) == stem) then return true end
    end
  end
  return false
end

local function may_call(chain, names)
  return permits(chain, "models", true, lists_model, names)
end
