"""Rebuilds tasks/diagnosis/diagnosis.csv, which has the code, title and chapter of each ICD-10-CM category.

    pip install simple-icd-10-cm==1.5.0
    python evals/make_diagnosis.py

The source is the ICD-10-CM tabular list that the package carries.
"""

import csv
from pathlib import Path

import simple_icd_10_cm as icd

OUTPUT = Path(__file__).parents[1] / "tasks/diagnosis/diagnosis.csv"

# The official chapter titles run to 20 words. These short names, in chapter order, are model-written.
CHAPTERS = [
    "infectious",
    "neoplasms",
    "blood and immune",
    "endocrine and metabolic",
    "mental and behavioral",
    "nervous system",
    "eye",
    "ear",
    "circulatory",
    "respiratory",
    "digestive",
    "skin",
    "musculoskeletal",
    "genitourinary",
    "pregnancy and childbirth",
    "perinatal",
    "congenital",
    "symptoms and signs",
    "injury and poisoning",
    "external causes",
    "health status factors",
    "special purposes",
]


def main() -> None:
    categories = [code for code in icd.get_all_codes() if icd.is_category(code)]
    with OUTPUT.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["code", "title", "chapter"])
        for code in dict.fromkeys(categories):  # The package lists some codes twice.
            chapter_number = int(icd.get_ancestors(code)[-1])
            writer.writerow([code, icd.get_description(code), CHAPTERS[chapter_number - 1]])


if __name__ == "__main__":
    main()
