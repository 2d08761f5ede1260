-- A cache of format 1, as `sqlite3 FILE .dump` gives it. It is never regenerated: files like it are in users' hands.
PRAGMA application_id = 1263094926;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE kiln_entries_1 (topic BLOB, key BLOB, kind INTEGER, device TEXT, driver TEXT, problem TEXT, kernel TEXT, detail INTEGER, effort INTEGER, cost INTEGER, first_cost INTEGER, used INTEGER, checksum INTEGER, value BLOB, PRIMARY KEY (topic, key));
INSERT INTO kiln_entries_1 VALUES(X'a903f48e3a2661ca7d3234171335915e',X'34b8f81c54a2efd761a2cca160ced0cc',1,'a GPU','1.0','','',0,0,0,0,1800000000,-7762000140762958421,X'4f');
INSERT INTO kiln_entries_1 VALUES(X'01000000000000000200000000000000',X'03000000000000000400000000000000',2,'a GPU','1.0','conv float32 1x1x8x8x4','conv_direct 8 2 1 64',8,10000,20000,30000,1800000000,-1786916735552132527,NULL);
COMMIT;
