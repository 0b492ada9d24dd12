return takeFormer(KEYS[1], KEYS[2])
