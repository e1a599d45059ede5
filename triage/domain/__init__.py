"""Plain types shared by every layer. No module here does I/O or imports a heavy library."""
