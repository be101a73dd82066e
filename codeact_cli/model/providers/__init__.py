"""The table of providers, by the prefix of a model's name. A new one is a file and a row.

Where no model is named, the first row whose key is set decides.
"""

from codeact_cli.model.provider import Service

_OLLAMA = Service(
    "ollama:Ollama",
    "http://localhost:11434",
    ("OLLAMA_API_BASE", "OLLAMA_HOST"),
    ("OLLAMA_API_KEY",),
    is_local=True,
)
PROVIDERS = {
    "anthropic": Service(
        "anthropic:Anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-sonnet-5-5",
    ),
    "openai": Service(
        "openai:OpenAI",
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
    ),
    "gemini": Service(
        "chat:Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_BASE",),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "gemini-3.8-flash",
    ),
    "deepseek": Service(
        "chat:Chat",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_BASE",),
        ("DEEPSEEK_API_KEY",),
        "deepseek-v4-pro",
    ),
    "dashscope": Service(
        "chat:Chat",
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        ("DASHSCOPE_API_BASE",),
        ("DASHSCOPE_API_KEY",),
        "qwen4-max",
    ),
    "openrouter": Service(
        "chat:OpenRouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_BASE",),
        ("OPENROUTER_API_KEY",),
        "openai/gpt-6.2-sol",
    ),
    "huggingface": Service(
        "chat:HuggingFace",
        "https://router.huggingface.co/v1",
        ("HF_API_BASE", "HUGGINGFACE_API_BASE"),
        ("HF_TOKEN", "HUGGINGFACE_API_KEY"),
    ),
    "azure": Service(
        "openai:Azure",
        "",
        ("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT"),
        ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN", "AZURE_OPENAI_AD_TOKEN"),
    ),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "local": Service("embedded:Embedded", is_local=True),
}
# Those for which `codeact login` stores a key.
WITH_KEYS = [name for name, each in PROVIDERS.items() if each.key_variables and not each.is_local]
ANY_OTHER = Service("litellm:LiteLLM")
