"""The providers' wire formats, read as plain JSON so that a field we do not know is no obstacle."""

from metaharness.models.dialects.base import Dialect
from metaharness.models.dialects.chat import Chat
from metaharness.models.dialects.messages import Messages
from metaharness.models.dialects.responses import Responses

MESSAGES, CHAT, RESPONSES = Messages(), Chat(), Responses()
DIALECTS: tuple[Dialect, ...] = (MESSAGES, CHAT, RESPONSES)
