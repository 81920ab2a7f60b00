"""Scripted servers that behave as real services are documented to. None has been compared with the service itself.

`base` has what they share, `prompts` counts and caches prompts, and `manual` reads the settings that the manual gives
for each. Every other module is one service, and names its sources. A source such as `owner/name#1` is an issue or a
pull request on GitHub. List prices are those of genai-prices 0.4.0, written out so that the bill is a second opinion.
"""

from support.services.anthropic import Anthropic
from support.services.gemini import Gemini
from support.services.groq import Groq
from support.services.llama_cpp import LlamaCpp
from support.services.ollama import Ollama
from support.services.openai import OpenAI
from support.services.openrouter import OpenRouter
from support.services.vllm import VLLM

__all__ = ["VLLM", "Anthropic", "Gemini", "Groq", "LlamaCpp", "Ollama", "OpenAI", "OpenRouter"]
