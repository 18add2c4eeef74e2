"""Approvals and questions: the policy that judges them, their records, and people's decisions."""
