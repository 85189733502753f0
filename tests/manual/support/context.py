NEEDS = ["django_tenants"]
