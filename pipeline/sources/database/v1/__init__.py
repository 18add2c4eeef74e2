"""How 1.x stores its sessions."""
