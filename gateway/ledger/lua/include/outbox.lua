-- Queues an event for the webhooks, in the same script as the change that it reports.
-- #include serve
local function post_event(kind, data)
  if not CONTEXT.notify then return end
  tree.events = tree.events + 1
  save_tree()
  save_snapshot("outbox", digits(tree.events), { seq = tree.events, type = kind, at = NOW, data = data })
end
