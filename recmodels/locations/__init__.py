"""URLs of databases and object stores: their secrets, their optional drivers and connections to them."""
