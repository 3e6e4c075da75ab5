-- The archiver changes a tree only in its turn (see pin.lua).
-- #include records
local function out_of_turn(request)
  if redis.call("HEXISTS", PREFIX .. "pins", request.turn) == 0 then return { refused = "out_of_turn" } end
end
