"""Reads SQuAD's format, and scores English answers by exact match and word F1."""

import re
import string
from collections import Counter

from datasets import Dataset


def questions(articles):
    rows = [
        {
            "context": paragraph["context"],
            "question": asked["question"],
            "answers": [answer["text"] for answer in asked["answers"]],
        }
        for article in articles
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]
    # In the file's order, the first hundred questions come from a few paragraphs.
    return Dataset.from_list(rows).shuffle(seed=0)


def score(doc, results):
    given, answers = _words(results[0]), [_words(answer) for answer in doc["answers"]]
    return {"exact_match": float(given in answers), "f1": max(_f1(given, own) for own in answers)}


def _words(text):
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def _f1(given, answer):
    shared = (Counter(given) & Counter(answer)).total()
    return 2 * shared / (len(given) + len(answer)) if given or answer else 1.0
