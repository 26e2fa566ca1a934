"""Records, messages, time and tokens. Nothing here touches a store."""
