"""Writes tasks/diagnosis/diagnosis.csv from the ICD-10-CM tabular list that simple-icd-10-cm 1.5.0 carries."""

import csv
from pathlib import Path

import simple_icd_10_cm as icd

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

if __name__ == "__main__":
    with (Path(__file__).parents[1] / "tasks/diagnosis/diagnosis.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["code", "title", "chapter"])
        for code in dict.fromkeys(filter(icd.is_category, icd.get_all_codes())):
            writer.writerow([code, icd.get_description(code), CHAPTERS[int(icd.get_ancestors(code)[-1]) - 1]])
