NEEDS = ["django.tasks"]
