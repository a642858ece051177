create table countries (id serial primary key, code text not null unique deferrable, deleted_at timestamptz);
create table country_names (
  country_id int references countries on update cascade on delete cascade, locale text, name text not null,
  primary key (country_id, locale));
create table cities (
  id bigint primary key, name_en text not null, name_ru text, population numeric,
  country_id int references countries on update cascade on delete set null);
create table tariffs (zone text, year int, rate numeric not null, primary key (zone, year));

insert into countries (code) values ('FR'), ('KZ');
insert into country_names values (1, 'en', 'France'), (1, 'ru', 'Франция'), (2, 'en', 'Kazakhstan');
insert into cities values (1, 'Paris', 'Париж', 2102650, 1), (2, 'Baikonur', null, 39161, 2);
insert into tariffs values ('EU', 2027, 0.1250);
