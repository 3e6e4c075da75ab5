"""The ledger: accounts, keys, holds, handoffs and the journal. Only the Lua in `lua/` changes a figure."""
