-- Does nothing. A Cluster refuses to run it, since its two keys are in different slots.
return {'ok'}
