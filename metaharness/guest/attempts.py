"""DEPRECATED: use audit_hook.ATTEMPT_FIELD."""

from .audit_hook import ATTEMPT_FIELD

KEY = ATTEMPT_FIELD
