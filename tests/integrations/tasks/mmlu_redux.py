from ast import literal_eval


def prompt(doc):
    choices = zip("ABCD", literal_eval(doc["choices"]), strict=True)
    return "\n".join([doc["question"].strip(), *map(". ".join, choices), "Answer:"])
