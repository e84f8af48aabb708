"""Work that is recorded once and launched many times."""
