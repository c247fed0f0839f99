"""One job on other hardware, and with other settings."""
