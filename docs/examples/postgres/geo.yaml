# A business code beside a surrogate id, a table of translations, and soft deletes.
bundle: geo
name: countries
projection: true
locales: [en, ru]
source:
  query: |
    select c.id, c.code, (select jsonb_object_agg(n.locale, n.name) from country_names n where n.country_id = c.id) as name
    from countries c
    where c.deleted_at is null
  key: [code]
  tables:
    - {name: countries, match: {id: id}}
    - {name: country_names, match: {country_id: id}}
schema:
  properties:
    name: {type: [string, "null"], x-localized: true}
---
# A foreign key to the surrogate id, and a column for each locale.
bundle: geo
name: cities
projection: true
locales: [en, ru]
source: {table: cities}
schema:
  properties:
    name: {type: [string, "null"], x-localized: true}
    country_id: {x-references: countries.id, x-resolve-label: true}
---
# A composite key.
bundle: geo
name: tariffs
projection: true
locales: [en]
labelField: zone
source: {table: tariffs, key: [zone, year]}
