import importlib.machinery
import importlib.util
import sys

from . import llama, llama_grammar, llama_types

_IMITATED_VERSION = "0.3.38"


def stand_in_for_llama_cpp() -> None:
    """Makes `import llama_cpp` give snug's classes in this process, also where llama-cpp-python is installed."""
    if known := sys.modules.get("llama_cpp"):
        if getattr(known, "Llama", None) is llama.Llama:
            return
        raise ImportError("llama_cpp has been imported already, so call stand_in_for_llama_cpp() before that")

    package = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("llama_cpp", None, is_package=True))
    package.__doc__ = "snug, standing in for llama-cpp-python"
    names = vars(package)
    names |= {"__version__": _IMITATED_VERSION, "Llama": llama.Llama, "LlamaGrammar": llama_grammar.LlamaGrammar}
    names |= {name: getattr(llama_types, name) for name in llama_types.__all__}
    for module in (llama, llama_grammar, llama_types):
        name = module.__name__.rpartition(".")[2]
        names[name] = sys.modules[f"llama_cpp.{name}"] = module
    sys.modules["llama_cpp"] = package
