"""Live recognition: whom does it miss in the street, and whom does it flag? (NPL 2022)"""
