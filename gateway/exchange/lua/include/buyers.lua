-- Who has bought a result. `buyers:<result>` has each purchase by its buyer's path: {seq, at}, or only seq.
-- #include chain
-- A retired account's path can be taken again, and what was bought there before is not the new account's.
local function has_bought(account, result)
  local purchase = account and read("buyers:" .. result.id, account.path)
  if not purchase then return false end
  return type(purchase) == "number" or purchase.at >= account.created
end

local function add_buyer(account, result, entry)
  save("buyers:" .. result.id, account.path, { seq = entry.seq, at = entry.at })
end
