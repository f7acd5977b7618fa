"""The records of the model file, format 2.

They are the format: their names, tags and types change only with a new version and a
migration. The classes that they stand for may change freely, as long as `to_record` and
`from_record` can map between the two.
"""
