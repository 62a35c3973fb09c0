"""Models that earlier releases saved, rewritten in today's format."""

from jaxridge.problem.model.features import one_hot_names

RENAMED_OPTIMIZERS = {
    "optimistic_adam": "optimistic_adam_v2",
    "schedule_free": "schedule_free_adamw",
}


def upgraded(document: dict) -> dict:
    """The same model, as this release would have saved it."""
    options = dict(document["options"])
    if options.get("solver") == "factor":
        options["solver"] = "direct"
    if optimizer := options.get("optimizer"):
        name, colon, hyperparameters = optimizer.partition(":")
        options["optimizer"] = RENAMED_OPTIMIZERS.get(name, name) + colon + hyperparameters
    if document["version"] > 1:
        return document | {"options": options}

    # Version 1 has an input for each level, after the numbers, and counts them in passthrough.
    inputs = document["inputs"]
    categories = _in_order_of_inputs(document["categories"], inputs)
    levels = one_hot_names(categories)
    count = len(inputs) - len(levels)
    options["passthrough"] -= len(levels)
    if inputs[count:] != levels or options["passthrough"] < 0:
        raise ValueError("categories, inputs and passthrough disagree")
    return document | {
        "options": options,
        "inputs": [*inputs[:count], *categories],
        "means": None,
        "marked": [],
        "one_hot": bool(levels),
    }


def _in_order_of_inputs(
    categories: dict[str, list[str]], inputs: list[str]
) -> dict[str, list[str]]:
    """The keys of a JSON object have no order, so the one-hot inputs give it."""
    places = {name: i for i, name in enumerate(inputs)}

    def start(category: str) -> int:
        levels = one_hot_names({category: categories[category]})
        return min((places.get(level, 0) for level in levels), default=0)

    return {name: categories[name] for name in sorted(categories, key=start)}
