migration: echo migrated
# As a hook, the migration ends before the rest of the release is applied.
hook: true
