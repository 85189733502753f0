NEEDS = ["celery"]

FILES = {
    "photos/storage.py": """
stored = []
def store(photo_id, owner): stored.append((photo_id, owner))
""",
}
