"""Rate cards, model limits and token bounds. Nothing here touches the network or the store."""
