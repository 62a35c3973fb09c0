"""Why a run missed the answer, and what to change."""
