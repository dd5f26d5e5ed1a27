"""One backend for each format. A backend describes where tensors lie; the engine reads them."""
