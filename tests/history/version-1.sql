-- A history database as schema version 1 stores it. It must open in every later release.
BEGIN TRANSACTION;
CREATE TABLE anarchy_logs (
	id TEXT NOT NULL,
	ansible_run BLOB NOT NULL,
	output BLOB NOT NULL,
	output_length BIGINT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "anarchy_logs" VALUES('6b86b273ff34fce19d6b804e',X'1F8B08002D882F6B00FFAB562AC849AC2C56B25288AE562A492CCE8632F3127353812CA5C2D2CCE46C251D05A5E292C4A212908891819199AE81B1AE814988A19195810110E919804114485D6A5E0A7655A6C8AA32F28B4B4036552BE5E42727E680B8605E5A62664E2AC88092A2D2D4DADADA582004009E5ECC37A3000000',X'1F8B08002D882F6B00FFCB2F2D29282D01009E14DECC06000000',6);
CREATE TABLE anarchy_outcome_hours (
	namespace TEXT NOT NULL,
	resource TEXT NOT NULL,
	governor TEXT NOT NULL,
	period DATETIME NOT NULL,
	failed BOOLEAN NOT NULL,
	played BIGINT NOT NULL,
	seconds DOUBLE NOT NULL,
	longest DOUBLE NOT NULL,
	PRIMARY KEY (namespace, resource, governor, period, failed)
);
INSERT INTO "anarchy_outcome_hours" VALUES('team','things','g','2026-03-04 12:00:00.000000',1,1,2.0,2.0);
CREATE TABLE anarchy_records (
	id TEXT NOT NULL,
	namespace TEXT NOT NULL,
	type TEXT NOT NULL,
	resource TEXT NOT NULL,
	object_namespace TEXT NOT NULL,
	object_name TEXT NOT NULL,
	object_uid TEXT NOT NULL,
	governor TEXT NOT NULL,
	name TEXT NOT NULL,
	action TEXT NOT NULL,
	title TEXT NOT NULL,
	"trigger" TEXT NOT NULL,
	requested_by TEXT NOT NULL,
	pod TEXT NOT NULL,
	outcome TEXT NOT NULL,
	message TEXT NOT NULL,
	governor_generation BIGINT,
	attempt INTEGER NOT NULL,
	failed BOOLEAN NOT NULL,
	started DATETIME NOT NULL,
	ended DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "anarchy_records" VALUES('6b86b273ff34fce19d6b804e','team','run','things','a','one','u','g','run-1','','deploy','','ci','','failed','quick: no',3,1,1,'2026-03-04 11:59:58.000000','2026-03-04 12:00:00.000000');
CREATE TABLE anarchy_schema_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT anarchy_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "anarchy_schema_version" VALUES('1');
CREATE TABLE anarchy_task_days (
	namespace TEXT NOT NULL,
	resource TEXT NOT NULL,
	governor TEXT NOT NULL,
	period DATETIME NOT NULL,
	task TEXT NOT NULL,
	failed BOOLEAN NOT NULL,
	played BIGINT NOT NULL,
	seconds DOUBLE NOT NULL,
	longest DOUBLE NOT NULL,
	PRIMARY KEY (namespace, resource, governor, period, task, failed)
);
INSERT INTO "anarchy_task_days" VALUES('team','things','g','2026-03-04 00:00:00.000000','quick',1,1,5.0,5.0);
CREATE INDEX anarchy_records_by_time ON anarchy_records (namespace, ended);
CREATE INDEX anarchy_records_by_object ON anarchy_records (namespace, object_name, ended);
CREATE INDEX anarchy_records_by_governor ON anarchy_records (namespace, governor, ended);
CREATE INDEX anarchy_records_by_failure ON anarchy_records (namespace, failed, ended);
CREATE INDEX anarchy_records_by_name ON anarchy_records (namespace, name, ended);
COMMIT;
