"""How 2.x stores its sessions."""
