"""Where bytes come from: files, servers, object stores, archives and the cache."""
