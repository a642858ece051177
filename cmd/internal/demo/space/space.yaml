# Only a source of labels: without "projection", it is not written to Valkey.
bundle: space
name: satellite_types
locales: [ru, en]
schema:
  type: object
  required: [code, name]
  properties:
    code: {type: string}
    name: {type: string, x-localized: true}
---
bundle: space
name: countries
projection: true
locales: [ru, en]
schema:
  type: object
  required: [name]
  properties:
    code: {type: string, pattern: "^[A-Z]{2}$"}
    name: {type: string, x-localized: true}
    numeric: {type: string}
---
bundle: space
name: spacecraft
projection: true
locales: [ru, en]
defaultLocale: ru
schema:
  type: object
  required: [name, satellite_type]
  additionalProperties: false
  properties:
    name: {type: string, x-localized: true}
    satellite_type: {type: string, x-references: satellite_types.code, x-resolve-label: true}
    country: {type: string, x-references: countries, x-resolve-label: true}
    partners:
      type: array
      items: {type: string, x-references: countries, x-resolve-label: true}
    crewed: {type: boolean}
    mass_kg: {type: number}
    launch:
      type: object
      properties:
        year: {type: integer}
        country: {type: string, x-references: countries, x-resolve-label: true}
